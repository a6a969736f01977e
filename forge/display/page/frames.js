// Reads the frames that frames.py writes: arrays back to back, then perhaps a PNG picture.

const ARRAYS = {
  uint8: Uint8Array,
  int16: Int16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};
export const UNKNOWN = 255;

/** The arrays by name (or just those in `only`), and the `png` bytes that follow them. */
export function unpack(scene, bytes, only = null) {
  const frame = {};
  let start = 0;
  for (const [name, type, length] of scene.fields) {
    const stop = start + length * ARRAYS[type].BYTES_PER_ELEMENT;
    if (!only || only.includes(name)) frame[name] = new ARRAYS[type](bytes.slice(start, stop).buffer);
    start = stop;
  }
  frame.png = bytes.subarray(start);
  return frame;
}

export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

/** Each frame's bytes, from a replay that stores them byte by byte through time. */
export async function inflate(packed, count) {
  const stream = new Blob([fromBase64(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const rows = Array.from({ length: count }, () => new Uint8Array(bytes.length / count));
  for (let i = 0, at = 0; at < bytes.length; i++) {
    for (let time = 0; time < count; time++) rows[time][i] = bytes[at++];
  }
  return rows;
}
