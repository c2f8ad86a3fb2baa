/**
 * An element. Strings become text, never markup, and content that is false or empty is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string | false | undefined)[]} content
 */
export function make(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  for (const part of content) if (part) made.append(part);
  return made;
}

/** @param {string} words @param {() => void} onClick */
export function action(words, onClick) {
  const button = make("button", "action", words);
  button.addEventListener("click", onClick);
  return button;
}

/** @param {string} selector @returns {HTMLElement[]} */
export function all(selector) {
  return [...document.querySelectorAll(selector)].filter((each) => each instanceof HTMLElement);
}

/** Scrolls to an element, and opens what it is folded in. @param {Element} target */
export function reveal(target, /** @type {ScrollLogicalPosition} */ block = "start") {
  for (let at = target.closest("details"); at; at = at.parentElement?.closest("details") ?? null) at.open = true;
  target.scrollIntoView({ block });
}
