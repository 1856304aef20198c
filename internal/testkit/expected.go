package testkit

import (
	"errors"
	"fmt"
)

// ErrUnexpected and ErrUnnoticed are what the errors of FindFailure match.
var (
	ErrUnexpected = errors.New("it failed in a way that the fault does not explain")
	ErrUnnoticed  = errors.New("nothing showed the fault")
)

// Failure recognises one way in which a fault may show.
type Failure func(error) bool

// Matches is the Failure of errors that match any of the targets.
func Matches(targets ...error) Failure {
	return func(err error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
}

// FindFailure shows that a test notices a fault that was put in on purpose. It tries the
// seeds from 1 on until one fails, and returns an error unless that failure is the expected one.
func FindFailure(seeds int, expected Failure, try func(seed int) error) error {
	for seed := 1; seed <= seeds; seed++ {
		if err := try(seed); err != nil && expected(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("seed %d: %w: %w", seed, ErrUnexpected, err)
		}
	}
	return fmt.Errorf("%w in %d seeds", ErrUnnoticed, seeds)
}
