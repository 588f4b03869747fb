// Sends each file as the body of one request, so that neither the browser nor the server holds it in memory.
// The buttons come from build_file_button in app/web/components/forms.py.
(() => {
  const formatSize = (bytes) => (bytes >= 2 ** 30 ? `${bytes / 2 ** 30} GB` : `${bytes / 2 ** 20} MB`);

  function uploadFile(file, url, onProgress) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open("POST", `${url}?name=${encodeURIComponent(file.name)}`);
      request.responseType = "json";
      request.setRequestHeader("Content-Type", "application/octet-stream");
      request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      request.onloadend = () =>
        request.status === 201
          ? resolve(request.response)
          : reject(request.response?.error ?? `${file.name} did not reach Plantmap. Try again.`);
      request.send(file);
    });
  }

  async function uploadFiles(files, { id, dataset }) {
    const setPartProps = (part, props) => document.getElementById(id) && dash_clientside.set_props(`${id}-${part}`, props);
    const responses = [];
    setPartProps("problem", { children: "" });
    try {
      for (const file of files) {
        const limit = Number((/\.(xls[xmb]?|ods)$/i.test(file.name) && dataset.workbookLimit) || dataset.limit);
        if (file.size >= limit) throw `${file.name} is over the limit of ${formatSize(limit)}.`;
      }
      setPartProps("progress", { hidden: false, value: "0" });
      for (const file of files) {
        const showProgress = (fraction) => setPartProps("progress", { value: String((responses.length + fraction) / files.length) });
        responses.push({ ...(await uploadFile(file, dataset.uploadTo, showProgress)), at: Date.now() });
      }
    } catch (message) {
      setPartProps("problem", { children: String(message) });
    }
    setPartProps("progress", { hidden: true });
    if (responses.length) setPartProps("done", { data: responses });
  }

  document.addEventListener("click", ({ target }) => {
    if (!target.dataset?.uploadTo) return;
    const multiple = "several" in target.dataset;
    const chooser = Object.assign(document.createElement("input"), { type: "file", multiple });
    chooser.onchange = () => uploadFiles([...chooser.files], target);
    chooser.click();
  });

  // Files that are dropped anywhere on the Data page are uploaded too.
  for (const eventType of ["dragover", "drop"]) {
    document.addEventListener(eventType, (event) => {
      const button = document.querySelector("#upload:enabled");
      if (!button || !event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (eventType === "drop") uploadFiles([...event.dataTransfer.files], button);
    });
  }
})();
