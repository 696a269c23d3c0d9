// Runs bn_lab.grading.page.check_source in Pyodide, loaded from this site.
import { loadPyodide } from "./python/pyodide.mjs";

const HOME = new URL("python/", import.meta.url);
const fetched = (name) => fetch(new URL(name, HOME));
const archive = (name) => fetched(name).then((response) => response.arrayBuffer());

async function load() {
  const [python, { numpy }, grader] = await Promise.all([
    loadPyodide({ indexURL: HOME.href }),
    fetched("packages.json").then((response) => response.json()),
    archive("bn_lab.zip"),
  ]);
  await python.loadPackage(new URL(numpy, HOME).href);
  python.unpackArchive(grader, "zip");
  return { python, page: python.pyimport("bn_lab.grading.page") };
}

const loading = load();
let loadingIPython;
onmessage = async ({ data: { name, code } }) => {
  try {
    const { python, page } = await loading;
    if (page.needs_ipython(code)) {
      await (loadingIPython ??= archive("ipython.zip").then((zip) => python.unpackArchive(zip, "zip")));
    }
    postMessage({ running: true });
    postMessage(JSON.parse(page.check_source(name, code)));
  } catch (error) {
    postMessage({ failure: String(error) });
  }
};
