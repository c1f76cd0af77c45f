// Writes app.js, app.css and licenses.txt into the folder given. Run from the repository's root.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";

import { build } from "esbuild";

const outdir = process.argv[2];
if (!outdir) throw new Error("usage: node --run bundle -- FOLDER");

const { metafile } = await build({
  entryPoints: [
    { in: "service/web/src/main.tsx", out: "app" },
    { in: "service/web/src/styles/index.css", out: "app" },
  ],
  outdir,
  bundle: true,
  minify: true,
  target: ["chrome120", "firefox125", "safari17.4"],
  banner: { js: "/*! Includes third-party code: see licenses.txt beside this file. */" },
  legalComments: "none",
  preserveSymlinks: true,
  metafile: true,
  logLevel: "warning",
});

function notices(folder: string): string {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8")) as {
    name: string;
    version: string;
  };
  const files = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((file) => file.isFile() && /^(licen[cs]e|notice|copyright)/i.test(file.name))
    .map((file) => join(file.parentPath, file.name))
    .sort();
  if (files.length === 0) throw new Error(`${name} has no licence file`);
  return files
    .map((file) => {
      const title = `==== ${name} ${version}: ${relative(folder, file)} ====`;
      return `${title}\n\n${readFileSync(file, "utf8").trim()}\n\n`;
    })
    .join("");
}

const packages = new Set(
  Object.keys(metafile.inputs).flatMap(
    (path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [],
  ),
);
writeFileSync(join(outdir, "licenses.txt"), [...packages].sort().map(notices).join(""));
