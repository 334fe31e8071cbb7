package audit

import (
	"strings"

	"streamguard/rules"
)

// An Action is the kind of an event. Users store these words.
type Action string

// The actions.
const (
	Refuse       Action = "refuse"        // a client's command was refused
	ClientRemove Action = "client_remove" // a client's command removed entries
	Trim         Action = "trim"          // entries were removed after writes
	Sweep        Action = "sweep"         // a sweep removed entries
	Loss         Action = "loss"          // entries that a group or a promise needed are gone
	Retire       Action = "retire"        // a stream past max_idle was removed
	Abandon      Action = "abandon"       // a group past group_ttl was destroyed
	Expunge      Action = "expunge"       // entries past keep or hard_max_age left the archive
	Restore      Action = "restore"       // an operator copied archived entries to a stream
	Adopt        Action = "adopt"         // an operator put another archive on record
	Defer        Action = "defer"         // a rule was held
	Confirm      Action = "confirm"       // an operator confirmed a rule
	Doubt        Action = "doubt"         // a limit could not be applied
	Release      Action = "release"       // an operator moved a group past its backlog
	Purge        Action = "purge"         // an operator removed entries
	Regroup      Action = "group"         // a client moved a group's position
	Expire       Action = "expire"        // a client set an expiry on a stream
	Rewrite      Action = "rewrite"       // observed only: a client's own trim clause would be replaced
	Abort        Action = "abort"         // observed only: a transaction would have been aborted
	Reclaim      Action = "reclaim"       // stuck entries were handed to a consumer
	Vanish       Action = "vanish"        // pending IDs whose entries are gone were cleared
	DeadLetter   Action = "dead_letter"   // entries became dead letters
	Dismiss      Action = "dismiss"       // consumers past consumer_ttl were removed
	Replay       Action = "replay"        // an operator gave dead letters back
	Withhold     Action = "withhold"      // exhausted entries stay pending, because dead letters are limited
	Reload       Action = "reload"        // the config was read again

	check Action = "check" // the log was shown to be writable
)

// An Event is one line. Zero fields are left out.
type Event struct {
	Action  Action
	DB      int
	Key     string
	Rule    string
	Command string
	Group   string
	Trim    rules.Trim
	Where   string // the names of the fields that a purge went by
	Promise string // that a loss broke
	Hash    string // of the rules
	// What was removed is from From on, and older than Before, as far as those are known.
	From, Before rules.ID
	WholeKey     bool // the removal took the key
	Archived     bool // what was removed is in the archive
	// Found marks a loss that streamguard did not cause, and Allowed one that the rule permits.
	Found, Allowed bool
	Removed        int64
	Entries        int64 // concerned, but not removed
	// Observed marks what did not happen, because the rule only observes. Removed is then
	// how much would go.
	Observed bool
	Client   string
	User     string
	Reason   rules.Reason // of a refusal
	Error    string
}

// Host returns Client without its port.
func (e *Event) Host() string { return e.Client[:max(0, strings.LastIndexByte(e.Client, ':'))] }
