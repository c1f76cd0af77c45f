import { render } from "preact";

import { App } from "./app";
import { keepFocusWithin } from "./ui/focus";
import { installHints } from "./ui/hint";

const root = document.createElement("div");
document.body.append(root);
installHints();
keepFocusWithin(root);
render(<App />, root);
