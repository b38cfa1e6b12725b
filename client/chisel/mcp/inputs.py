"""Arguments that several tools share."""

from typing import Annotated

from pydantic import Field

Text = Annotated[str, Field(min_length=1)]
Host = Annotated[
    Text | None,
    Field(description="`local`, or a machine that ssh reaches. Without it or gpu_type, the user's default."),
]
GpuType = Annotated[Text | None, Field(description="Rent this GPU, such as h100 or mi300x, within the cost cap.")]
Files = Annotated[tuple[Text, ...], Field(description="More files or folders to send.")]
Timeout = Annotated[float | None, Field(gt=0, description="Limit on each run of the program.")]
Python = Annotated[Text | None, Field(description="A Python on the target, used as it is.")]
Packages = Annotated[tuple[Text, ...], Field(description="Python packages to provide on the target.")]
Variables = Annotated[dict[str, str] | None, Field(description="Environment variables for the program.")]
Cflags = Annotated[str | None, Field(description="More flags for nvcc or hipcc.")]
Build = Annotated[tuple[str, ...], Field(description='The words of a command that builds it, such as ["make", "-j"].')]
Kernel = Annotated[Text | None, Field(description="A regular expression: only kernels whose name matches.")]
CallTimeout = Annotated[float | None, Field(gt=0, description="Limit on each import and each call.")]
Top = Annotated[int, Field(ge=1, le=50, description="How many kernels to return.")]
