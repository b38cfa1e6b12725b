import os
import sys

if os.environ.get("STANDIN_FAULT") == "no_driver":
    print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    sys.exit(9)
if sys.argv[1] == "--query-gpu=uuid,name,compute_cap,memory.total,driver_version":
    for index in range(int(os.environ.get("STANDIN_GPUS", "1"))):
        print(
            f"GPU-0000000{index}, NVIDIA H100 80GB HBM3, {os.environ.get('STANDIN_CAPABILITY', '9.0')}, 81559, 580.178.04"
        )
elif sys.argv[1] == "--query-compute-apps=gpu_uuid":
    print(os.environ.get("STANDIN_BUSY", ""))
elif not sys.argv[1].startswith("--query-compute-apps"):
    sys.exit("Invalid combination of input arguments.")
