// Starts TensorBoard's front end, and answers its requests from what `page.py` has packed.
(async () => {
  const packed = document.getElementById("packed").textContent;
  const zipped = await fetch(`data:application/gzip;base64,${packed}`);
  const unzipped = zipped.body.pipeThrough(new DecompressionStream("gzip"));
  const { script, answers, marked } = await new Response(unzipped).json();

  const addressOf = (text, type) => URL.createObjectURL(new Blob([text], { type }));
  const answerTo = (request) => {
    const path = String(request.url ?? request).split("?")[0];
    const key = Object.keys(answers).find((each) => path.endsWith(each));
    return addressOf(answers[key] ?? "{}", "text/plain");
  };
  const realFetch = window.fetch;
  window.fetch = (request) => realFetch(answerTo(request));
  const realOpen = XMLHttpRequest.prototype.open;
  XMLHttpRequest.prototype.open = function (_method, request) {
    realOpen.call(this, "GET", answerTo(request));
  };

  // A file or a frame has no address of its own to rewrite.
  location.hash = "graphs";
  history.pushState = history.replaceState = () => {};
  const rooted = script.replaceAll("window.location.pathname", '"/"');

  const element = document.createElement("script");
  element.src = addressOf(rooted, "text/javascript");
  document.body.append(element);

  const find = (root, name) => {
    for (const each of root.querySelectorAll("*")) {
      const found = each.localName === name ? each : each.shadowRoot && find(each.shadowRoot, name);
      if (found) return found;
    }
  };
  const showMarks = () => {
    const scene = find(document, "tf-graph-scene");
    if (!scene?.shadowRoot.querySelector("#root g.node")) return setTimeout(showMarks, 100);
    find(document, "tf-graph-controls").colorBy = "xla_cluster";
    find(document, "tf-graph").selectedNode = marked;
  };
  if (marked !== null) showMarks();
})();
