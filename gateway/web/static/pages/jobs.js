import { may, owner } from "../api.js";
import { h, patch } from "../dom.js";
import { actionButton } from "../parts/actions.js";
import { allOf, search, selectionOf } from "../parts/filter.js";
import { ENDED, ID, NAME, PLACE, RUN_TIME, STATE, SUBMITTED, jobTable, owners } from "../parts/job_table.js";
import { empty, heading, searchBox, tabs } from "../parts/widgets.js";
import { ACTIVE, STATUS, brief, counted, idOf, number, sentence, sum } from "../words.js";

const PAGE = 50;
const TYPING = 250; // Milliseconds after a key before the search begins.
const STATES = { queue: [], running: ACTIVE, idle: [STATUS.idle], held: [STATUS.held], finished: [] };

class Listing {
  element = h("div");
  #trail = [null]; // The cursor of each page up to the one shown.
  #chosen = new Set();
  #isAllChosen = false;
  #found;
  #turn;

  constructor(view, state) {
    Object.assign(this, { view, state, isHistory: state === "finished" });
  }

  filter(text) {
    const { ids, constraint, words } = selectionOf(text);
    const inState = STATES[this.state].map((status) => `JobStatus == ${status}`).join(" || ");
    this.selection = { ids, owner: owner(), constraint: inState ? allOf(inState, constraint) : constraint || "true" };
    this.words = words;
    this.isFiltered = Boolean(ids || constraint);
    this.#turnTo([null]);
  }

  #turnTo(trail) {
    const turn = (this.#turn = Symbol());
    const wanted = () => turn === this.#turn;
    const query = { ...this.selection, words: this.words, history: this.isHistory, after: trail.at(-1) };
    [this.#trail, this.#found, this.#isAllChosen] = [trail, null, false];
    this.#chosen.clear();
    const stillLooking = ({ jobs }) => {
      const sofar = `${counted(jobs.length, "job")} found so far.`;
      if (wanted() && !this.#found) patch(this.element, empty("Searching…", sofar));
      return wanted();
    };
    const load = async () => {
      const found = await search(this.view, query, PAGE, stillLooking);
      if (!wanted()) return null;
      this.#found = found;
      return this.#content();
    };
    this.view.live(this.element, load, { wanted, every: 5000 });
  }

  #choose(ids, isChosen, all = false) {
    for (const id of ids) isChosen ? this.#chosen.add(id) : this.#chosen.delete(id);
    this.#isAllChosen = all;
    patch(this.element, this.#content());
  }

  #content() {
    const { jobs } = this.#found;
    if (!jobs.length && this.#trail.length === 1) return this.#nothing();
    const ids = jobs.map(idOf);
    const box = (label, some) => {
      const checked = some.length > 0 && some.every((id) => this.#isAllChosen || this.#chosen.has(id));
      const onchange = (event) => this.#choose(some, event.target.checked);
      return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
    };
    const boxes = [box("Select this page", ids), (job) => box(`Select job ${idOf(job)}`, [idOf(job)]), "check"];
    const first = may("write") && !this.isHistory && boxes;
    const columns = [first, ID, NAME, owners(), STATE, PLACE, RUN_TIME, this.isHistory ? ENDED : SUBMITTED];
    return [jobTable(columns, jobs), this.#pager(), this.#chosen.size > 0 && this.#actions(ids)];
  }

  #nothing() {
    if (this.isFiltered) {
      const elsewhere = this.isHistory
        ? "Jobs that have not ended are under Queue."
        : "Jobs that have ended are under Finished.";
      return empty("No job matches", `${elsewhere} Type words, ids, or a constraint such as \`RequestCpus > 4\`.`);
    }
    const submit = may("write") && h("a.button.primary", { href: "#/submit" }, "Submit a job");
    const title = this.state === "queue" ? "The queue is empty" : `No job is ${this.state}`;
    return empty(title, "Jobs from `gw submit` show up here as they arrive.", submit);
  }

  #pager() {
    const [{ jobs, next }, before] = [this.#found, PAGE * (this.#trail.length - 1)];
    const turn = (label, isOpen, trail) =>
      h("button.button", { "aria-disabled": !isOpen && "true", onclick: () => isOpen && this.#turnTo(trail) }, label);
    return h(
      "div.item.pager",
      h("span.soft", jobs.length ? `${number(before + 1)} to ${number(before + jobs.length)}` : "No more jobs"),
      h("div.row", turn("Newer", before, this.#trail.slice(0, -1)), turn("Older", next, [...this.#trail, next])),
    );
  }

  #actions(ids) {
    const selection = this.#isAllChosen ? this.selection : { ids: [...this.#chosen] };
    const what = this.#isAllChosen ? "every job that matches" : counted(this.#chosen.size, "job");
    const done = () => this.#choose([...this.#chosen], false);
    const hasMore = this.#found.next || this.#trail.length > 1;
    const widen = h("button.link", { onclick: () => this.#choose(ids, true, true) }, "Select all that match");
    return h(
      "div.chosen",
      h(
        "div.row",
        h("strong", sentence(what)),
        hasMore && !this.#isAllChosen && widen,
        h("button.link", { onclick: done }, "Clear"),
      ),
      h(
        "div.row",
        ["hold", "release", "remove"].map((verb) => actionButton(verb, selection, what, { done })),
      ),
    );
  }
}

function stateTabs(view, counts) {
  const tab = ([state, statuses]) => {
    const jobs = counts && sum(state === "queue" ? Object.keys(counts) : statuses, (status) => counts[status] ?? 0);
    const badge = counts && state !== "finished" && h("span.count", { title: number(jobs) }, brief(jobs));
    return [state, [sentence(state), badge]];
  };
  return tabs(view, "state", Object.entries(STATES).map(tab));
}

export default function jobs(view) {
  const listing = new Listing(view, Object.hasOwn(STATES, view.query.state) ? view.query.state : "queue");
  const states = h("div.states", stateTabs(view));
  let counts, timer;
  const count = async () => {
    counts = (await view.call("jobs/summary", { owner: owner(), batches: false })).selected;
    return stateTabs(view, counts);
  };
  const typed = (event) => {
    view.query.q = event.target.value;
    history.replaceState(null, "", view.link({}));
    patch(states, stateTabs(view, counts));
    clearTimeout(timer);
    timer = setTimeout(() => listing.filter(view.query.q), TYPING);
  };
  listing.filter(view.query.q ?? "");
  view.live(states, count);
  return [
    heading("Jobs", "", may("write") && h("a.button.primary", { href: "#/submit" }, "Submit a job")),
    h("div.toolbar", states, searchBox("Words, ids or a constraint", view.query.q, typed)),
    h("section.card", listing.element),
  ];
}
