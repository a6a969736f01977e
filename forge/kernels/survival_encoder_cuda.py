"""The survival world's bytes as a network's input on CUDA, in one pass, with a warp to a row."""

import functools
import math
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from forge import survival_layout as world
from forge.kernels.launch import Kernel, cuda
from forge.kernels.survival_encoder import BLOCK, CHANNELS, FAR_GAIN, KEYS, Encoding

LANES, ROWS = 32, 8
"""The threads of a block."""
_GIVEN = (torch.uint8, torch.uint8, torch.int16, torch.int16, torch.uint8, torch.int16)


def cuda_encode(obs: dict[str, Tensor], encoding: Encoding, dtype: torch.dtype) -> Tensor:
    """Features [N, size]. An encoding's first call compiles, so it must precede a capture."""
    tiles = obs["tiles"]
    extras = (
        obs[world.EXTRA_TILES] if len(encoding.tile_gains) else tiles,
        obs[world.EXTRA_OWN] if len(encoding.own_gains) else obs["own"],
    )
    given = (*(obs[key] for key in KEYS), *extras)
    tensors = [one.to(kind).contiguous() for one, kind in zip(given, _GIVEN, strict=True)]
    result = torch.empty(len(tiles), encoding.size, dtype=dtype, device=tiles.device)
    if len(tiles):
        parts = encoding.columns, encoding.gains, encoding.tile_gains, encoding.own_gains
        lists = (tuple(part.tolist()) for part in parts)
        sides = tiles.shape[1], math.isqrt(len(encoding.near)), math.isqrt(len(encoding.far))
        kernel = _kernel(result.device, dtype, *sides, obs["others"].shape[1], *lists)
        addresses = [address(tensor) for tensor in (*tensors, result)]
        kernel(-(-len(tiles) // ROWS), (LANES, ROWS), *addresses, len(tiles))
    return result


def address(tensor: Tensor) -> Any:
    return tensor.data_ptr()


@functools.cache
def _kernel(
    device: torch.device,
    dtype: torch.dtype,
    view: int,
    near: int,
    blocks: int,
    visible: int,
    column_list: tuple[int, ...],
    *gain_lists: tuple[float, ...],
) -> Kernel:
    """The kernel for one encoding. Its sizes are constants, so that its loops unroll."""
    taken, planes, stores = len(column_list), len(gain_lists[1]), len(gain_lists[2])
    columns = np.array([*column_list, 0], np.int32)  # an empty constant does not compile
    gains, tile_gains, own_gains = (np.array([*one, 0], np.float32) for one in gain_lists)
    area, cells = view**2, near**2 + blocks**2
    own_start = CHANNELS * cells
    others_start = own_start + world.OWN_COLUMNS
    planes_start = others_start + visible * taken
    stores_start = planes_start + planes * cells
    size = stores_start + stores
    put = cuda.jit(_put_bfloat16 if dtype == torch.bfloat16 else _put_float32, device=True)
    one, far_gain = np.float32(1), np.float32(FAR_GAIN)
    four, two = np.float32(4), np.float32(2)

    @cuda.jit(device=True)
    def square(cell: int) -> tuple[int, int, int, Any]:
        """The top, the left and the side of the tiles that a cell sums, and its gain."""
        if cell < near**2:
            return cell // near + (view - near) // 2, cell % near + (view - near) // 2, 1, one
        block, margin = cell - near**2, (blocks * BLOCK - view) // 2
        return block // blocks * BLOCK - margin, block % blocks * BLOCK - margin, BLOCK, far_gain

    def encode(
        tiles: Any, crowd: Any, own: Any, others: Any, more: Any, stored: Any, out: Any, rows: int
    ) -> None:
        row, lane = cuda.blockIdx.x * ROWS + cuda.threadIdx.y, cuda.threadIdx.x
        if row >= rows:
            return
        first = row * size
        for cell in range(lane, cells, LANES):
            top, left, side, gain = square(cell)
            forest = water = wall = agents = 0
            for down in range(max(top, 0), min(top + side, view)):
                for right in range(max(left, 0), min(left + side, view)):
                    at = row * area + down * view + right
                    forest += tiles[at] == world.FOREST
                    water += tiles[at] == world.WATER
                    wall += tiles[at] >= world.STONE
                    agents += min(crowd[at], 3)
            put(out, first + CHANNELS * cell, np.float32(forest) * gain)
            put(out, first + CHANNELS * cell + 1, np.float32(water) * gain)
            put(out, first + CHANNELS * cell + 2, np.float32(wall) * gain)
            put(out, first + CHANNELS * cell + 3, np.float32(agents) * gain)
            for plane in range(planes):
                total = np.float32(0)
                for down in range(max(top, 0), min(top + side, view)):
                    for right in range(max(left, 0), min(left + side, view)):
                        total += more[(row * planes + plane) * area + down * view + right]
                value = total * tile_gains[plane] * gain
                put(out, first + planes_start + plane * cells + cell, value)
        for index in range(lane, world.OWN_COLUMNS, LANES):
            value = np.float32(own[row * world.OWN_COLUMNS + index]) * gains[index]
            put(out, first + own_start + index, min(value, one) * four - two)
        for index in range(lane, visible * taken, LANES):
            other, column = row * visible + index // taken, columns[index % taken]
            value = np.float32(others[other * world.OTHER_COLUMNS + column]) * gains[column]
            put(out, first + others_start + index, min(value, one))
        for index in range(lane, stores, LANES):
            value = np.float32(stored[row * stores + index]) * own_gains[index]
            put(out, first + stores_start + index, min(value, one) * four - two)

    kinds: list[Any] = [types.uint8 if kind == torch.uint8 else types.int16 for kind in _GIVEN]
    kinds.append(types.uint16 if dtype == torch.bfloat16 else types.float32)
    return Kernel(encode, types.void(*map(types.CPointer, kinds), types.int64), device)


def _put_float32(out: Any, at: int, value: float) -> None:
    out[at] = value


def _put_bfloat16(out: Any, at: int, value: float) -> None:
    """The upper half of a float32, rounded to the nearest, and to the even one at a tie."""
    bits = np.float32(value).view(np.uint32)
    out[at] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
