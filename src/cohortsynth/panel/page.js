"use strict";
(() => {
  const KIND = "cohortsynth panel answers";
  const { panel, page, reviewer } = document.body.dataset;
  const shelf = `cohortsynth-panel-${panel}-${page}`;
  const all = (selector, within = document) => Array.from(within.querySelectorAll(selector));
  const $ = (id) => document.getElementById(id);
  const say = (text) => ($("message").textContent = text);

  // A step is a screen. Trends and cards have questions and an answer; the first and the last screen have neither.
  const counts = { trends: 0, cards: 0 };
  const steps = all("#steps > section").map((section, at) => {
    const kind = section.dataset.kind;
    const place = kind ? counts[kind]++ : 0;
    const title = kind ? `${kind === "cards" ? "Patient" : "Trend"} ${place + 1}` : at ? "Finish" : "Instructions";
    const option = $("jump").appendChild(new Option(title, at));
    return { section, kind, place, title, option, questions: kind ? all("fieldset", $(kind)) : [], answer: {} };
  });
  const asked = steps.filter((step) => step.kind);
  const unanswered = (step) => step.questions.filter((question) => !step.answer[question.dataset.name]);
  const open = () => asked.filter((step) => unanswered(step).length);

  let at = 0;
  let scripted = false;
  let unsaved = false;
  let moved = false; // to another step, since the last single click
  let pointing = false; // rather than using the keyboard

  function file() {
    const answers = (kind) => asked.filter((step) => step.kind === kind).map((step) => step.answer);
    return {
      format: 1,
      kind: KIND,
      panel,
      page,
      // Answers given in a browser that a program drives say so, for good.
      scripted: scripted || navigator.webdriver === true,
      saved: new Date().toISOString(),
      trends: answers("trends"),
      cards: answers("cards"),
    };
  }

  function fits(saved) {
    const whole = (kind) => Array.isArray(saved[kind]) && saved[kind].length === counts[kind];
    return Boolean(saved) && saved.kind === KIND && saved.page === page && whole("trends") && whole("cards");
  }

  // Only what the page itself could have written is taken over.
  function adopt(saved) {
    scripted = saved.scripted === true;
    for (const step of asked) {
      const given = saved[step.kind][step.place] || {};
      step.answer = typeof given.comment === "string" ? { comment: given.comment } : {};
      for (const input of step.questions.flatMap((question) => all("input", question))) {
        if (given[input.name] === input.value) step.answer[input.name] = input.value;
      }
    }
  }

  function parsed(text) {
    try {
      return JSON.parse(text);
    } catch (error) {
      return null;
    }
  }

  // Returns what the action does, or nothing if the browser refuses.
  function withStorage(action) {
    try {
      return action(localStorage);
    } catch (error) {
      $("blocked").hidden = false;
      return null;
    }
  }

  const keep = () => withStorage((storage) => storage.setItem(shelf, JSON.stringify({ at, answers: file() })));

  function recall() {
    const kept = parsed(withStorage((storage) => storage.getItem(shelf)));
    if (!kept || !fits(kept.answers)) return 0;
    adopt(kept.answers);
    return Number.isInteger(kept.at) && steps[kept.at] ? kept.at : 0;
  }

  function tally() {
    const left = open();
    $("progress").max = asked.length;
    $("progress").value = asked.length - left.length;
    $("count").textContent = `${asked.length - left.length} of ${asked.length} done`;
    $("left").textContent = left.length
      ? `${left.length} of ${asked.length} still lack an answer. You can save now and finish later.`
      : "Everything is answered. Thank you.";
    $("open").hidden = !left.length;
    for (const step of asked) step.option.textContent = step.title + (unanswered(step).length ? "" : " ✓");
  }

  function draw() {
    const step = steps[at];
    for (const other of steps) other.section.hidden = other !== step;
    for (const kind of Object.keys(counts)) $(kind).hidden = kind !== step.kind;
    for (const input of all("form input")) input.checked = step.answer[input.name] === input.value;
    document.querySelector("main").classList.toggle("asking", Boolean(step.kind));
    $("remark").hidden = !step.kind;
    $("comment").value = step.answer.comment || "";
    $("back").hidden = at === 0;
    $("next").hidden = at === steps.length - 1;
    $("next").textContent = at ? "Next" : "Begin";
    $("jump").value = at;
    tally();
  }

  function go(to, focus = true) {
    at = Math.min(Math.max(to, 0), steps.length - 1);
    moved = true;
    say("");
    draw();
    keep();
    if (focus) steps[at].section.querySelector("h2").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  const goToOpen = () => go(open().length ? steps.indexOf(open()[0]) : steps.length - 1);

  function record(name, value) {
    steps[at].answer[name] = value;
    unsaved = true;
    keep();
    tally();
  }

  function save() {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([JSON.stringify(file(), null, 1)], { type: "application/json" }));
    link.download = `answers-${panel.slice(0, 6)}-reviewer-${reviewer}.json`;
    link.click();
    unsaved = false;
    say(`Look for ${link.download} among your downloads.${open().length ? " It is not complete yet." : ""}`);
  }

  async function resume() {
    const [chosen] = $("resume").files;
    const saved = chosen && parsed(await chosen.text());
    $("resume").value = "";
    if (!fits(saved)) return say("That file was not saved from this page. Nothing has changed.");
    const begun = asked.some((step) => Object.keys(step.answer).length);
    if (begun && !confirm("Replace the answers on this page with those in the file?")) return undefined;
    adopt(saved);
    goToOpen();
    return say("Your saved answers are back.");
  }

  function forget() {
    if (!confirm("Remove your answers from this browser? Files that you saved stay as they are.")) return;
    for (const step of asked) step.answer = {};
    scripted = unsaved = false;
    go(0);
    withStorage((storage) => storage.removeItem(shelf));
  }

  // The focus goes to an open question as a whole, so that the next key neither overwrites nor invents an answer.
  function choose(input) {
    const step = steps[at];
    input.checked = true;
    record(input.name, input.value);
    const left = unanswered(step);
    const later = left.find((question) => step.questions.indexOf(question) > step.questions.indexOf(input.closest("fieldset")));
    (later || left[0] || $("next")).focus();
  }

  function enter(event) {
    const { target } = event;
    const goesOn = event.ctrlKey || event.metaKey ? "textarea" : "body, h2, fieldset";
    if (!event.repeat && !target.matches(`${goesOn}, form input`)) return;
    event.preventDefault();
    if (event.repeat) return;
    if (target.matches("form input")) choose(target);
    else go(at + 1);
  }

  // A digit answers the question in focus, or else the first open one.
  function press(event) {
    const step = steps[at];
    pointing = false;
    if (event.altKey || event.isComposing) return;
    if (event.key === "Enter") enter(event);
    if (event.ctrlKey || event.metaKey || event.repeat || !step.kind || event.target.matches("textarea, select")) return;
    if (event.key.toLowerCase() === "c") {
      event.preventDefault();
      $("comment").focus();
    }
    const inFocus = step.questions.find((own) => own.contains(event.target));
    const question = (event.target.matches("input") || unanswered(step).includes(inFocus) ? inFocus : null) || unanswered(step)[0];
    if (!question || !["1", "2", "3"].includes(event.key)) return;
    event.preventDefault();
    choose(all("input", question)[event.key - 1]);
  }

  // The second click of a double click would land on the next patient.
  function click(event) {
    if (event.detail > 1 && moved) {
      event.preventDefault();
      event.stopPropagation();
      return;
    }
    if (event.detail === 1) moved = false;
    if (pointing && event.target.matches("form input")) choose(event.target);
  }

  $("form").addEventListener("input", ({ target }) => record(target.name || "comment", target.value));
  $("form").addEventListener("submit", (event) => {
    event.preventDefault();
    go(at + 1);
  });
  $("back").addEventListener("click", () => go(at - 1));
  $("jump").addEventListener("change", () => go(Number($("jump").value), false));
  $("open").addEventListener("click", goToOpen);
  $("save").addEventListener("click", save);
  $("final").addEventListener("click", save);
  $("resume").addEventListener("change", resume);
  $("forget").addEventListener("click", forget);
  document.addEventListener("keydown", press);
  document.addEventListener("pointerdown", () => (pointing = true));
  document.addEventListener("click", click, true);
  // The same page in a second tab must not overwrite what was answered there.
  addEventListener("storage", (event) => {
    if (event.key !== shelf) return;
    recall();
    draw();
  });
  addEventListener("beforeunload", (event) => {
    if (unsaved && !$("blocked").hidden) event.preventDefault();
  });

  go(recall());
})();
