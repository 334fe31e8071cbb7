package proxy

import (
	"streamguard/internal/command"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// readGroup serves an XREADGROUP.
func (s *session) readGroup(spec *command.Spec, r *resp.Request) {
	read, ok := command.ParseGroupRead(r.Args)
	if !ok {
		s.enforcer.guard(spec, r)
		return
	}
	ended := s.reading(read.Keys)
	switch {
	case serveReclaiming(&s.connection, read):
	case ended != nil && s.tx == nil:
		s.Send(spec.RouteOf(r.Args), r.Raw, link.Expect{Done: func(reply []byte) []byte {
			ended(reply == nil || !resp.Failed(reply))
			return reply
		}})
		return
	default:
		s.enforcer.guard(spec, r)
	}
	if ended != nil {
		ended(true)
	}
}

// reading keeps those of the streams that are under max_idle from counting as idle, until ended
// is called. That is nil if there are none.
func (s *session) reading(keys [][]byte) (ended func(accepted bool)) {
	var all []func(bool)
	for _, key := range keys {
		if rule := s.ruleFor(key); rule != nil && rule.MaxIdle > 0 && !rule.Observe && s.mayCommand() {
			all = append(all, s.server.Trimmer.Reading(rules.Name{DB: s.database(), Key: string(key)}, rule))
		}
	}
	if all == nil {
		return nil
	}
	return func(accepted bool) {
		for _, done := range all {
			done(accepted)
		}
	}
}
