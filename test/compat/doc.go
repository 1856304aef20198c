// Package compat has the test that what an earlier release stored still opens,
// whole. It holds nothing that the product uses.
//
// Each archive in testdata is a home as a crash left it, with a queue manager for
// each type of log, and a backup. An archive is never changed. When a format gets
// a new version, add one:
//
//	go test ./test/compat -write testdata/formats-2.tar.gz
//
// Those in testdata/groups hold the three members of a group, and a duplicate window:
//
//	go test ./test/compat -write-group testdata/groups/group-2.tar.gz
package compat
