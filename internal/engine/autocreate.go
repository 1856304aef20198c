package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

const unlimitedDepth = "999999999"

// createOnUse defines a queue that a client has named, unless the name seems to mean
// something else: its messages would then lie where nobody looks.
func (s *Session) createOnUse(ctx context.Context, name string, right auth.Rights) error {
	m := s.m
	if refusal, ok := errors.AsType[*reason.Error](s.authorize(auth.OnQueue(auth.Create, name))); ok {
		return refusal.Code.Errorf("queue %s does not exist yet, and %w", name, refusal.Cause)
	}
	if err := s.checkNewName(name, right); err != nil {
		return err
	}
	def := &object.Def{Kind: object.QLocal, Name: name}
	if like := m.state.Lookup(object.QLocal, "SYSTEM.DEFAULT.LOCAL.QUEUE"); like != nil && like.Def.Kind == object.QLocal {
		def.Attrs = like.Def.Attrs
	}
	return m.changeDefinitionsUntil(ctx, func() error {
		if m.state.Lookup(object.QLocal, name) != nil {
			return nil // someone else has just made it
		}
		if err := s.checkNewName(name, right); err != nil {
			return err
		}
		return m.define(nil, def.With(map[string]string{"MAXDEPTH": unlimitedDepth}))
	})
}

// changeDefinitionsUntil returns when ctx ends, even if the change is being logged. It
// is for changes that do no harm when nobody learns of them.
func (m *Manager) changeDefinitionsUntil(ctx context.Context, change func() error) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	result := make(chan error, 1)
	go func() {
		m.mu.Lock()
		defer m.unlock()
		result <- m.changeDefinitions(ctx, change)
	}()
	m.unlocked(func() {
		select {
		case err = <-result:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	return err
}

func (s *Session) checkNewName(name string, right auth.Rights) error {
	if err := s.nearMiss(name, right); err != nil {
		return err
	}
	why := address.Suspect(name)
	if why == "" && slices.ContainsFunc(s.m.state.QueuesLike(name), func(other string) bool { return other != name }) {
		why = "differs from another queue's only in case"
	}
	if why == "" {
		return nil
	}
	return reason.UnknownObject.Errorf("queue %q does not exist on %s, and is not made on first use because its name %s; give a queue's plain name, or if you mean this one, DEFINE QLOCAL(%s)",
		name, s.m.cfg.Name, why, quoted(name))
}

// nearMiss names a queue that differs from a missing one only in case or blanks, if
// the session may use it.
func (s *Session) nearMiss(name string, right auth.Rights) error {
	for _, other := range s.m.state.QueuesLike(name) {
		if other != name && s.m.directory.Allows(s.subject, auth.OnQueue(right, other)) {
			return reason.UnknownObject.Errorf("queue %q does not exist on %s, but %s does; names must match in case and blanks, so use that one, or if you mean another queue, DEFINE QLOCAL(%s)",
				name, s.m.cfg.Name, other, quoted(name))
		}
	}
	return nil
}

// quoted is a name as MQSC takes it.
func quoted(name string) string { return "'" + strings.ReplaceAll(name, "'", "''") + "'" }
