package capacity

// gettingScenes are the heavy operations of consumers, sweeps and monitoring.
var gettingScenes = []scene{}
