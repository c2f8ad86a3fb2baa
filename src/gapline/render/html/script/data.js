// Reads what packed.py wrote.

/** @param {string} text @returns {Promise<Data>} */
export async function unpack(text) {
  const letters = atob(text);
  const compressed = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) compressed[i] = letters.charCodeAt(i);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const lineEnd = bytes.indexOf(10);
  const planes = bytes.subarray(lineEnd + 1);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd)), (key, value) =>
    value?.first === undefined ? value : unpackColumn(planes, value, ["start", "end", "bytes"].includes(key)),
  );
}

/**
 * @param {Uint8Array} planes
 * @param {{length: number, first: number, at: number, bytes: number}} column
 * @param {boolean} wide Whether its values may need over 32 bits.
 */
function unpackColumn(planes, { length, first, at, bytes }, wide) {
  const values = wide ? new Float64Array(length) : new Int32Array(length);
  let value = first;
  if (!bytes) return values.fill(value);
  for (let i = 0; i < length; i++) {
    let step = 0;
    for (let plane = bytes - 1; plane >= 0; plane--) step = step * 256 + planes[at + plane * length + i];
    value += planes[at + i] & 1 ? -(step + 1) / 2 : step / 2;
    values[i] = value;
  }
  return values;
}
