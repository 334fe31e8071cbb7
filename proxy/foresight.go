package proxy

import (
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
	acks      map[streamName]streams.Acks
	writes    bool                // an XADD is queued
	blind     string              // a queued command that makes look-ups unreliable
	regrouped map[streamName]bool // keys that may hold a stream by then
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

// change notes a command that may give a key other groups: by a group change, or else by
// putting another key's value there.
func (tx *transaction) change(stream streamName, byGroup bool) {
	switch {
	case tx == nil:
	case !byGroup:
		tx.blind = "a key was moved or copied"
	default:
		if tx.blind = "a group change"; tx.regrouped == nil {
			tx.regrouped = map[streamName]bool{}
		}
		tx.regrouped[stream] = true
	}
}

// blindTo returns what keeps a removal from a key from being judged, or "".
func (tx *transaction) blindTo(stream streamName, isStream bool) string {
	if tx == nil || !isStream && !tx.regrouped[stream] {
		return ""
	}
	return tx.blind
}
