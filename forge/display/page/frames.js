// Reads the frames that frames.py writes.

export const [ILLEGAL, UNKNOWN] = [-1, -2];

export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

/** A frame from its JSON, with objects in place of the scene's lists and indices. */
export function unpack(frame) {
  const { scene } = frame;
  if (!scene) return frame;
  const looks = scene.looks.map(([name, colour, shape, size]) => ({ name, colour, shape, size }));
  const mark = ([key, look, [y, x], angle, label, bars, sight, carried]) => ({
    key, x, y, angle, label,
    look: looks[look],
    sight: looks[sight],
    carried: carried.map(mark),
    bars: bars.map(([gauge, value]) => {
      const [name, full, colour] = scene.gauges[gauge];
      return { name, value, full, colour };
    }),
  });
  const [[height, width], [top, left, bottom, right]] = [scene.size, scene.focus];
  frame.scene = {
    ...scene, height, width,
    hasCells: height * width > 0,
    // A cell's middle has whole coordinates.
    focus: { top: top - 0.5, left: left - 0.5, bottom: bottom - 0.5, right: right - 0.5 },
    kinds: scene.kinds.map((look) => looks[look]),
    legend: scene.legend.map((look) => looks[look]),
    lines: scene.lines.map(([look, start, end]) => ({ look: looks[look], start, end })),
    things: scene.things.map(mark),
    agents: new Map(scene.agents[0]?.map((slot, at) => [slot, mark(scene.agents.map((column) => column[at]))])),
  };
  return frame;
}

/** The bytes of each line of a replay. */
export async function inflate(packed) {
  const stream = new Blob([fromBase64(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const lines = [];
  for (let start = 0, stop; (stop = bytes.indexOf(10, start)) >= 0; start = stop + 1) {
    lines.push(bytes.subarray(start, stop));
  }
  return lines;
}
