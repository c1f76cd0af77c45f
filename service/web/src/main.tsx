import { render } from "preact";

import { App } from "./app";
import { installHints } from "./ui/hint";

const root = document.createElement("div");
document.body.append(root);
installHints();
render(<App />, root);
