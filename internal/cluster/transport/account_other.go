//go:build !linux

package transport

import "net"

// knowsAccounts reports whether checkAccount can let a connection pass.
const knowsAccounts = false

func checkAccount(net.Conn) error { return refusal{ErrNeedsTLS} }
