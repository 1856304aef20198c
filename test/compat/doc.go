// Package compat has the tests that what an earlier release stored still opens whole,
// and that a group of that release can be upgraded one member at a time. The second
// builds that release from the repository's history. The package holds nothing that
// the product uses.
//
// Each archive in testdata is a home as a crash left it, with a queue manager for
// each type of log, and a backup. An archive of a release is never changed. When a format gets
// a new version or level, add one:
//
//	go test ./test/compat -write testdata/formats-3.tar.gz
//
// Those in testdata/groups hold the three members of a group, a duplicate window and, from the third on, an archive:
//
//	go test ./test/compat -write-group testdata/groups/group-4.tar.gz
package compat
