import { Cordon } from "cordon-client";

const cordon = await Cordon.open();
const shell = await cordon.start(["sh"], { terminal: { rows: 24, columns: 80 } });
await shell.resize(50, 132);
await shell.write("stty size; exit 3\n");
for await (const chunk of shell) process.stdout.write(chunk.data);
console.log("status", (await shell.wait()).status);
await cordon.close();
