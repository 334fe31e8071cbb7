package reclaim

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/rules"
)

var deadKeyForms = regexp.MustCompile(`(?s)^` + rules.DeadPrefix + `(?::(.*)|\{([^}]*)\}|\{\d+\}:(.*))$`)

// SourceOf returns the stream whose dead letters are at key. It is not ok for any other key.
func SourceOf(key string) (source string, ok bool) {
	if !rules.IsDeadLetters(key) {
		return "", false
	}
	if at := deadKeyForms.FindStringSubmatchIndex(key); at != nil {
		for i := 2; i < len(at); i += 2 {
			if at[i] >= 0 {
				source = key[at[i]:at[i+1]]
			}
		}
	}
	return source, DeadKey(source) == key
}

// Erase counts those of a stream's dead letters that are chosen, and with apply removes them.
func Erase(ctx context.Context, client *redis.Client, key string, chosen func(*Letter) bool, apply bool) (n int64, err error) {
	var ids []string
	for l, err := range Letters(ctx, client, key) {
		if err != nil && l.ID == "" {
			return 0, err
		}
		if chosen(&l) {
			ids = append(ids, l.ID)
		}
	}
	if !apply {
		return int64(len(ids)), nil
	}
	for ids := range slices.Chunk(ids, pageLength) {
		removed, err := client.XDel(ctx, DeadKey(key), ids...).Result()
		if n += removed; err != nil {
			return n, err
		}
	}
	return n, nil
}

// Original returns the ID of the entry that the letter is a copy of.
func (l *Letter) Original() rules.ID {
	id, _ := rules.ParseID([]byte(l.OriginalID))
	return id
}

// Pairs yields the entry's names and values, in order.
func (l *Letter) Pairs(yield func(name, value []byte) bool) {
	for pair := range slices.Chunk(l.Fields, 2) {
		if !yield([]byte(pair[0]), []byte(pair[len(pair)-1])) {
			return
		}
	}
}

// past reports whether the entry is older than a deadline. It is no younger than its letter.
func (l *Letter) past(deadline rules.ID) bool {
	own, _ := rules.ParseID([]byte(l.ID))
	_, dated := l.Original().Time()
	return own.Before(deadline) || dated && l.Original().Before(deadline)
}

// Expire applies hard_max_age to those of keys that hold dead letters, whether or not their streams are still there.
func (r *Reclaimer) Expire(ctx context.Context, db int, keys []string, set *rules.InForce, pace func(time.Duration)) {
	for _, key := range keys {
		source, ok := SourceOf(key)
		rule := set.For(db, []byte(source))
		if !ok || rule == nil || rule.HardMaxAge == 0 || rule.Observe || rule.Unconfirmed {
			continue
		}
		start, client := time.Now(), r.redis.For(db, key)
		e := audit.Event{Action: audit.Sweep, DB: db, Key: key, Rule: rule.Name}
		now, err := client.Time(ctx).Result()
		if err == nil {
			err = r.audit.Writable()
		}
		if err == nil && !rules.Skewed(time.Since(now)) {
			e.Before = rule.Erased(now)
			e.Removed, err = Erase(ctx, client, source, func(l *Letter) bool { return l.past(e.Before) }, true)
		}
		if e.Removed > 0 {
			r.audit.Record(e)
		}
		if err != nil && ctx.Err() == nil {
			r.audit.Record(audit.Event{Action: audit.Doubt, DB: db, Key: key, Rule: rule.Name, Error: "hard_max_age could not be applied: " + err.Error()})
		}
		pace(time.Since(start))
	}
}
