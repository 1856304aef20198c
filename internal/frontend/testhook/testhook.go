// Package testhook lets tests reach behind the public API, which thereby exports nothing for them.
package testhook

import "github.com/keelq/keelq/internal/engine"

// Engine returns the engine of a *keelq.QueueManager that came from Open. Package keelq sets it.
var Engine func(queueManager any) *engine.Manager
