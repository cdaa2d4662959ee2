// What someone typed in the search box, as a selection of jobs.

const SEARCHED = [
  ...["JobBatchName", "JobDescription", "DAGNodeName", "Cmd", "Arguments", "Args", "Owner"],
  ...["HoldReason", "GridResource", "RemoteHost", "LastRemoteHost"],
];
const IDS = /^\d+(\.\d+)?([\s,]+\d+(\.\d+)?)*$/;
const CONSTRAINT = /==|!=|=\?=|&&|\|\||^[\w.]+\s*[<>]|^!?\w+\(.*\)$|\sis(nt)?\s+undefined$/;

export const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
export const allOf = (...constraints) =>
  constraints
    .filter(Boolean)
    .map((part) => `(${part})`)
    .join(" && ") || null;

function mentions(word) {
  // A constraint's strings have no escapes but for the quotation mark, so signs go by their codes.
  const pattern = word.replace(/[!-/:-@[-^`{-~]/g, (sign) => `\\x${sign.charCodeAt(0).toString(16)}`);
  return SEARCHED.map((name) => `regexp("${pattern}", ${name}, "i") =?= true`).join(" || ");
}

export function selectionOf(typed) {
  const text = typed.trim();
  if (IDS.test(text)) return { ids: text.split(/[\s,]+/) };
  if (!text || CONSTRAINT.test(text)) return { constraint: text };
  const words = text.split(/\s+/);
  return { constraint: allOf(...words.map(mentions)), words };
}

/** Up to `limit` jobs, newest first, and the cursor of the rest. The gateway searches a little at a time. */
export async function search(view, wanted, limit, stillLooking = () => true) {
  const found = { jobs: [], next: wanted.after };
  do {
    const page = await view.call("web/jobs", { ...wanted, after: found.next, limit: limit - found.jobs.length });
    found.jobs.push(...page.jobs);
    found.next = page.next;
  } while (found.next && found.jobs.length < limit && stillLooking(found));
  return found;
}
