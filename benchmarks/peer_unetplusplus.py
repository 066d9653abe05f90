"""Print the seconds that a U-Net++ alone takes for 256x256x92: peer_unetplusplus.py stock|fp32|bf16 DEVICE.

`fp32` and `bf16` use the channels-last memory format, as the engine does. The fastest batch size counts.
"""

import sys
import time

import segmentation_models_pytorch as smp
import torch

mode, device = sys.argv[1], torch.device(sys.argv[2])
layout = torch.contiguous_format if mode == "stock" else torch.channels_last
network = smp.UnetPlusPlus("resnet34", encoder_weights=None, in_channels=5).eval().to(device, memory_format=layout)
slices = torch.randn(92, 5, 256, 256, device=device).contiguous(memory_format=layout)


def seconds(batch_size: int) -> float:
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=mode == "bf16"):
        network(slices[:batch_size]).cpu()
        start = time.perf_counter()
        for batch in slices.split(batch_size):
            network(batch).cpu()
        return time.perf_counter() - start


print(min(seconds(batch_size) for batch_size in ((1, 4) if device.type == "cpu" else (4, 23, 92))))
