package streams

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// scanCount keeps one SCAN to about half a millisecond of Redis's time.
const scanCount = 500

var keyspaceLine = regexp.MustCompile(`(?m)^db(\d+):`)

// Databases returns the databases that hold keys and have a rule in set.
func (r *Redis) Databases(ctx context.Context, set rules.Set) (dbs []int, err error) {
	if r.Mode == Offline {
		return nil, nil
	}
	info, err := r.DB(0).Info(ctx, "keyspace").Result()
	if r.Mode == ReadOnly && redis.IsPermissionError(err) {
		return r.tryDatabases(ctx, set), nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list Redis's databases: %w", err)
	}
	for _, match := range keyspaceLine.FindAllStringSubmatch(info, -1) {
		if db, err := strconv.Atoi(match[1]); err == nil && set.InDB(db) {
			dbs = append(dbs, db)
		}
	}
	return dbs, nil
}

// tryDatabases returns the databases that can be read, from 0 up to the first that cannot.
func (r *Redis) tryDatabases(ctx context.Context, set rules.Set) []int {
	const most = 256
	dbs := []int{0}
	for db := 1; db < most; db++ {
		if exists, _ := r.HasDB(ctx, db); !exists {
			break
		}
		dbs = append(dbs, db)
	}
	return slices.DeleteFunc(dbs, func(db int) bool { return !set.InDB(db) })
}

// EachStream hands page the keys of all streams, in those of Databases that are among only
// (nil for all), until it returns false. pace, if set, is told how long each step took.
func (r *Redis) EachStream(ctx context.Context, set rules.Set, only []int, pace func(time.Duration), page func(db int, keys []string) bool) error {
	dbs, err := r.Databases(ctx, set)
	for _, db := range dbs {
		for cursor, more := uint64(0), only == nil || slices.Contains(only, db); more; more = cursor != 0 {
			var keys []string
			start := time.Now()
			if keys, cursor, err = r.DB(db).ScanType(ctx, cursor, "", scanCount, "stream").Result(); err != nil {
				return fmt.Errorf("cannot find the streams in database %d: %w", db, err)
			}
			if pace != nil {
				pace(time.Since(start))
			}
			if len(keys) > 0 && !page(db, keys) {
				return nil
			}
		}
	}
	return err
}
