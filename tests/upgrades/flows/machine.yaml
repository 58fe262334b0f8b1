flow: {name: machine}
first: {start: true, run: echo machine >> "$RAN", transitions: [{go: second, wait: 9000d}]}
second: {run: "true", transitions: [{go: done}]}
done: {end: true}
