import { Cordon } from "cordon-client";

const cordon = await Cordon.open();
const result = await cordon.run("echo built; touch ~/planted");
console.log(result.status, result.stdout, result.explanation);
await cordon.close();
