package proxy

import (
	"strings"

	"streamguard/internal/streams"
	"streamguard/rules"
)

type streamName struct {
	db  int
	key string
}

// foresight is what a guard must allow for in a transaction, since a look-up sees none of
// the commands that are queued. The methods on transaction below take nil for none.
type foresight struct {
	acks       map[streamName]streams.Acks
	blind      string              // a queued command that makes look-ups unreliable
	coming     map[streamName]bool // keys that may hold a stream, or more entries, by then
	overflowed bool                // any key may
	makes      bool                // a queued command may make a stream, at any key
	deals      string              // a queued command that may hand entries to a consumer
}

// mostForeseen bounds the streams that a transaction keeps notes on. Past it, guards refuse.
const mostForeseen = 10_000

// note follows every queued command.
func (tx *transaction) note(name [][]byte) {
	if rules.Has(name, "XADD", "XGROUP", "COPY", "MOVE", "RENAME", "RENAMENX", "RESTORE", "RESTORE-ASKING") {
		tx.makes = true
	} else if rules.Has(name, "XREADGROUP", "XCLAIM", "XAUTOCLAIM") {
		tx.deals = strings.ToUpper(string(name[0]))
	}
}

// credit notes an XACK. One with a bad ID acknowledges nothing.
func (tx *transaction) credit(stream streamName, group string, words [][]byte) {
	ids := make([]rules.ID, len(words))
	for i, word := range words {
		var ok bool
		if ids[i], ok = rules.ParseID(word); !ok {
			return
		}
	}
	if tx.acks == nil {
		tx.acks = map[streamName]streams.Acks{}
	}
	if tx.acks[stream] == nil {
		if len(tx.acks) == mostForeseen {
			return
		}
		tx.acks[stream] = streams.Acks{}
	}
	if tx.acks[stream][group] == nil {
		tx.acks[stream][group] = map[rules.ID]bool{}
	}
	for _, id := range ids {
		tx.acks[stream][group][id] = true
	}
}

func (tx *transaction) acked(stream streamName) streams.Acks {
	if tx == nil {
		return nil
	}
	return tx.acks[stream]
}

func (tx *transaction) expect(stream streamName) {
	if tx.coming == nil {
		tx.coming = map[streamName]bool{}
	}
	if len(tx.coming) < mostForeseen {
		tx.coming[stream] = true
	} else {
		tx.overflowed, tx.blind = true, "writes to over 10,000 streams"
	}
}

func (tx *transaction) expects(stream streamName) bool {
	return tx != nil && (tx.overflowed || tx.coming[stream])
}

// change notes a command that may give a key a stream with other groups.
func (tx *transaction) change(stream streamName, command string) {
	if tx != nil {
		tx.expect(stream)
		tx.blind = command
	}
}
