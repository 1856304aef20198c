//go:build !unix

package descriptors

func processLimit() int { return unlimited }
