package inspect

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
	"streamguard/rules"
)

// scanCount keeps one SCAN to about half a millisecond of Redis's time.
const scanCount = 500

var keyspaceLine = regexp.MustCompile(`(?m)^db(\d+):`)

// A Database is one database of one node.
type Database struct {
	Node *upstream.Node
	DB   int
}

// Databases returns those that hold keys and have a rule in set, at one node or (nil) at every
// primary. A node that fails does not keep the others' from being returned.
func (r *Redis) Databases(ctx context.Context, set rules.Set, at *upstream.Node) (all []Database, err error) {
	if r.Mode == Offline {
		return nil, nil
	}
	nodes := []*upstream.Node{at}
	if at == nil {
		layout, err := r.Locate(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot list Redis's databases: %w", err)
		}
		nodes = layout.Primaries
	}
	for _, node := range nodes {
		dbs, failure := r.databasesAt(ctx, node)
		for _, db := range dbs {
			if set.InDB(db) {
				all = append(all, Database{node, db})
			}
		}
		err = errors.Join(err, failure)
	}
	return all, err
}

func (r *Redis) databasesAt(ctx context.Context, node *upstream.Node) (dbs []int, err error) {
	info, err := node.DB(0).Info(ctx, "keyspace").Result()
	if err == nil { // while it loads, Redis answers INFO with the databases that it has so far
		err = node.DB(0).ScanType(ctx, 0, "", 1, "stream").Err()
	}
	if r.Mode == ReadOnly && redis.IsPermissionError(err) {
		// Take those that can be read, up to the first that cannot.
		const most = 256
		for exists := true; exists && len(dbs) < most; exists, _ = node.HasDB(ctx, len(dbs)) {
			dbs = append(dbs, len(dbs))
		}
		return dbs, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the databases at %s: %w", node, err)
	}
	for _, match := range keyspaceLine.FindAllStringSubmatch(info, -1) {
		if db, err := strconv.Atoi(match[1]); err == nil {
			dbs = append(dbs, db)
		}
	}
	return dbs, nil
}

// Only returns those of dbs that have a number, which may be rules.AnyDB.
func Only(dbs []Database, db int) []Database {
	return slices.DeleteFunc(dbs, func(d Database) bool { return db != rules.AnyDB && d.DB != db })
}

// EachStream hands page the keys of all streams in dbs, until it returns false. pace, if
// set, is told how long each step took. A database that fails does not stop the others.
func EachStream(ctx context.Context, dbs []Database, pace func(time.Duration), page func(db int, keys []string) bool) (err error) {
	for _, d := range dbs {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			start := time.Now()
			keys, next, failure := d.Node.DB(d.DB).ScanType(ctx, cursor, "", scanCount, "stream").Result()
			cursor = next
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("cannot find the streams in database %d at %s: %w", d.DB, d.Node, failure))
				break
			}
			if pace != nil {
				pace(time.Since(start))
			}
			if len(keys) > 0 && !page(d.DB, keys) {
				return err
			}
		}
	}
	return err
}
