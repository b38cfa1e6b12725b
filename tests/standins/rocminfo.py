import os

ARCHITECTURE = os.environ.get("STANDIN_ARCHITECTURE", "gfx942")
AGENT = """*******
Agent {number}
*******
  Name:                    {name}
  Uuid:                    {uuid}
  Marketing Name:          {product}
  Device Type:             {kind}
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--{name}"""

print(AGENT.format(number=1, name="EPYC", uuid="CPU-XX", product="EPYC", kind="CPU"))
print(AGENT.format(number=2, name=ARCHITECTURE, uuid="GPU-01", product="AMD Instinct MI300X", kind="GPU"))
