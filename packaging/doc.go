// Package packaging holds what make dist puts in the packages, and the tests that
// make dist-test runs on them.
package packaging
