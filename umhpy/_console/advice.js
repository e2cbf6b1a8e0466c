// Where to look first when a worker of some kind is the root cause.

const ADVICE = [
  [
    /^bridges\/[^/]+\/connection$/,
    "Check the device's power, its cable and its address. The gateway keeps trying.",
  ],
  [/^bridges\/[^/]+\/read$/, "Compare the bad tags' addresses and types with the device's manual."],
  [/^bridges\/[^/]+\/write$/, "Look at the held values, and at what else writes to the device."],
  [
    /^outputs\//,
    "Check the broker, the way to it and the credentials. Values wait in the store until it is full.",
  ],
  [/^config$/, "Mend the line that is named. Until then the last good config runs."],
  [/^store$/, "Check the gateway's disk, and whether an output has fallen behind."],
];

export const adviceFor = (path) => ADVICE.find(([kind]) => kind.test(path))?.[1];
