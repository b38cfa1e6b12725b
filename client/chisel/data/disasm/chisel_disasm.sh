# Runs the vendors' tools for `chisel disasm`, and leaves their output, unchanged, in ./disassembly.out.
#
#   cuda COMPILER SOURCE FLAG...     compile, as a build step
#   hip COMPILER SOURCE FLAG...      the same
#   compiled FORM PATTERN            list what that step made
#   binary FORM PATTERN FILE         list the code inside a program, an object or a library
#   objects FORM PATTERN FILE...     list cubins, or AMD code objects
#   script FORM PATTERN COMMAND...   run a script, and list what it compiled
#
# FORM is sass or ptx. The files of one piece of code share a name, and their endings say what they are.
# It is a shell script so that a source needs none of its project's packages.

out=$PWD/disassembly.out
work=$PWD/.chisel/disasm

begin() {
  rm -rf "$out" "$work" && mkdir -p "$out" "$work" || exit
}

# A non-interactive login often has these off PATH. Triton's and NVIDIA's wheels carry copies too.
extend_path() {
  [ "$CHISEL_SEARCH" = path ] && return
  extra=
  for tool in nvcc hipcc; do
    real=$(readlink -f "$(command -v $tool)" 2>/dev/null) && extra=$extra:${real%/*}:${real%/*}/../llvm/bin
  done
  for folder in "${CUDA_HOME:-/usr/local/cuda}/bin" /usr/local/cuda*/bin /opt/cuda/bin \
    "${ROCM_PATH:-/opt/rocm}/llvm/bin" /opt/rocm*/llvm/bin /opt/rocm*/lib/llvm/bin /usr/lib/llvm-*/bin; do
    [ -d "$folder" ] && extra=$extra:$folder
  done
  IFS=:
  for bin in $PATH; do
    for packages in "$bin"/../lib/*/*-packages; do
      for folder in "$packages"/nvidia/cu*/bin "$packages"/triton/backends/nvidia/bin; do
        [ -d "$folder" ] && extra=$extra:$folder
      done
    done
  done
  unset IFS
  PATH=$PATH$extra
}

has() {
  command -v "$1" >/dev/null
}

need() {
  has "$1" && return
  echo "${1##*/}" >"$out/missing"
  exit 127
}

# A tool's warnings are of no use unless it fails.
into() {
  file=$1
  shift
  need "$1"
  "$@" >"$file" 2>"$work/complaints" && return
  cat "$work/complaints" >&2
  exit 1
}

demangle() {
  if has c++filt; then c++filt; elif has cu++filt; then cu++filt; else return 1; fi
}

write_names() {
  cat "$out"/* 2>/dev/null | grep -ao '_Z[A-Za-z0-9_]*' | sort -u >"$work/mangled"
  demangle <"$work/mangled" >"$out/demangled" && cp "$work/mangled" "$out/mangled"
  return 0
}

compile_cuda() {
  compiler=$1
  shift
  need "$compiler"
  case " $* " in
    *" -arch"* | *" -gencode"* | *" --gpu-architecture"* | *" --generate-code"*) ;;
    *) [ -z "$CUDAARCHS" ] || set -- -gencode "arch=compute_${CUDAARCHS%%[;-]*},code=sm_${CUDAARCHS%%[;-]*}" "$@" ;;
  esac
  mkdir "$work/kept"
  set -- -Xptxas -v --keep --keep-dir "$work/kept" "$@"
  "$compiler" -cubin -o "$work/source.cubin" "$@" 2>"$out/source.ptxas"
  status=$?
  # A cubin is for one real architecture. On its way to a fatbin, nvcc leaves one for each.
  if [ $status != 0 ] && grep -q 'fatal.*-cubin.*not allowed' "$out/source.ptxas"; then
    "$compiler" -fatbin -o "$work/source.fatbin" "$@" 2>"$out/source.ptxas"
    status=$?
  fi
  grep -v -e '^ptxas info' -e 'bytes stack frame' "$out/source.ptxas" >&2
  return $status
}

compile_hip() {
  compiler=$1
  shift
  need "$compiler"
  case " $* " in
    *" --offload-arch"* | *" --amdgpu-target"*) ;;
    *)
      target=$(rocminfo 2>/dev/null | sed -n 's/^ *Name: *\(gfx[0-9a-f]*\) *$/\1/p' | head -n 1)
      [ -z "$target" ] || set -- "--offload-arch=$target" "$@"
      ;;
  esac
  "$compiler" --cuda-device-only -S -Wno-unused-command-line-argument -o "$out/source.amdgcn" "$@"
}

list_cubin() {
  if has cuobjdump; then into "$out/$2.usage" cuobjdump -res-usage "$1"; fi
  [ "$form" = ptx ] || into "$out/$2.sass" nvdisasm -c -gi "$1"
}

list_compiled() {
  if [ -e "$work/source.fatbin" ]; then
    count=0
    for part in "$work"/kept/*.cubin "$work"/kept/*.ptx; do
      [ -e "$part" ] || continue
      count=$((count + 1))
      case $form:$part in
        ptx:*.ptx) cp "$part" "$out/source.$count.ptx" ;;
        sass:*.cubin) into "$out/source.$count.sass" nvdisasm -c -gi "$part" ;;
      esac
    done
  fi
  [ -e "$work/source.cubin" ] || return 0
  if [ "$form" = ptx ]; then
    cat "$work"/kept/*.ptx >"$out/source.ptx"
  else
    into "$out/source.sass" nvdisasm -c -gi "$work/source.cubin"
  fi
}

# A library may hold thousands of kernels. The laptop has the last word, so in doubt a file is kept.
may_match() {
  [ -n "$pattern" ] || return 0
  case $1 in
    *.ptx) sed -n 's/.*\.entry \([^( ]*\).*/\1/p' "$1" ;;
    *) cuobjdump -res-usage "$1" | sed -n 's/^ Function \(.*\):$/\1/p' ;;
  esac >"$work/symbols"
  demangle <"$work/symbols" >"$work/names" || return 0
  grep -qP -e "$pattern" "$work/symbols" "$work/names" 2>/dev/null
  [ $? != 1 ]
}

list_binary() {
  need cuobjdump
  case $1 in /*) binary=$1 ;; *) binary=$PWD/$1 ;; esac
  [ -e "$binary" ] || { echo "The build did not make $1." >&2 && exit 1; }
  mkdir "$work/parts" && cd "$work/parts" || exit
  # It fails where there is nothing to extract, which the laptop explains better.
  cuobjdump -xelf all "$binary" >/dev/null 2>&1
  [ "$form" = ptx ] && cuobjdump -xptx all "$binary" >/dev/null 2>&1
  own=sm_$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | head -n 1 | tr -d .)
  count=0
  for ending in cubin ptx; do
    # Only this GPU's code, if there is any.
    set -- ./*."$own".$ending ./*."$own"[af].$ending
    [ -e "$1" ] || ls ./*."$own"[af].$ending >/dev/null 2>&1 || set -- ./*.$ending
    for part; do
      [ -e "$part" ] && may_match "$part" || continue
      count=$((count + 1))
      architecture=${part%.*}
      name=$count.${architecture##*.}
      if [ $ending = ptx ]; then cp "$part" "$out/$name.ptx"; else list_cubin "$part" "$name"; fi
    done
  done
}

list_objects() {
  count=0
  for object; do
    count=$((count + 1))
    case $object in
      *.hsaco)
        into "$out/$count.objdump" llvm-objdump -d -l --symbolize-operands "$object"
        into "$out/$count.notes" llvm-readelf --notes "$object"
        ;;
      *) list_cubin "$object" $count ;;
    esac
  done
}

list_script() {
  # CuTe DSL's older versions know only the two switches, of which its newer ones warn.
  mkdir "$work/cute"
  export CUTE_DSL_DUMP_DIR="$work/cute" CUTE_DSL_KEEP=ptx,cubin CUTE_DSL_KEEP_PTX=1 CUTE_DSL_KEEP_CUBIN=1
  TRITON_CACHE_DIR=$work/triton TORCHINDUCTOR_CACHE_DIR=$work/inductor CHISEL_DISASM_NOTES=$out/triton.variants "$@"
  status=$?
  # Triton's own copies suit its ptxas.
  bundled=$(sed -n 's/^ *"folder": "\(.*\)",*$/\1/p' "$out/triton.variants" 2>/dev/null)
  [ -z "$bundled" ] || PATH=$bundled/backends/nvidia/bin:$PATH
  count=0
  for code in "$work"/triton/*/*.cubin "$work"/triton/*/*.amdgcn "$work"/cute/*.cubin; do
    [ -e "$code" ] || continue
    count=$((count + 1))
    [ ! -e "${code%.*}.json" ] || cp "${code%.*}.json" "$out/$count.json"
    case $code in
      *.amdgcn) cp "$code" "$out/$count.amdgcn" ;;
      *)
        list_cubin "$code" $count
        [ "$form" = sass ] || cp "${code%.*}.ptx" "$out/$count.ptx"
        ;;
    esac
  done
  write_names
  exit "$status"
}

action=$1
shift
extend_path
[ "$action" = compiled ] || begin
case $action in
  cuda | hip) "compile_$action" "$@" ;;
  *)
    form=$1 pattern=$2
    shift 2
    "list_$action" "$@"
    write_names
    ;;
esac
