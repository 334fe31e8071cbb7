package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

// An empty mount point looks like a new archive, and another host's folder like the same one.
// So an archive has a name in a file, and Redis a record of the name that each rule and location had.
const (
	identityFile = "streamguard-archive.json"
	recordKey    = "streamguard:archives"
	format       = 1
	// trustFor is how long reads go by the last check.
	trustFor = time.Second
)

type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

var errNone = errors.New("nothing has been archived there yet")

// stored returns the name in the store, or "".
func (a *Archive) stored(ctx context.Context) (string, error) {
	data, err := a.get(ctx, identityFile, 0)
	var found identity
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err == nil && (json.Unmarshal(data, &found) != nil || found.Format != format || found.ID == ""):
		err = errors.New(identityFile + " is damaged, or in a format that this release cannot read")
	}
	return found.ID, a.wrap(err)
}

func (a *Archive) create(ctx context.Context) (string, error) {
	data, _ := json.Marshal(identity{format, rand.Text()}) // it holds nothing that cannot be encoded
	if err := a.put(ctx, identityFile, append(data, '\n')); err != nil {
		return "", err
	}
	return a.stored(ctx) // another process may have been first
}

// onRecord puts a name on record where there is none, or with replace anyway, and returns the one that stands.
func (a *Archive) onRecord(ctx context.Context, id string, replace bool) (string, error) {
	return recordScript.Run(ctx, a.redis.For(0, recordKey), []string{recordKey}, id, replace, "rule:"+a.keys, "to:"+a.to).Text()
}

// Identify returns the archive's name if it is the one on record, and makes it if there is none.
func (a *Archive) Identify(ctx context.Context, fresh bool) (id string, err error) {
	a.state.Lock()
	known, recent := a.id, a.foreign == nil && time.Since(a.identified) < trustFor
	a.state.Unlock()
	if recent && !fresh {
		return known, nil
	}
	if id, err = a.stored(ctx); err == nil && recent && id == known {
		return id, nil
	}
	if err == nil {
		id, err = a.check(ctx, id, known)
	}
	a.state.Lock()
	defer a.state.Unlock()
	if ctx.Err() == nil {
		a.foreign = err
	}
	if err == nil {
		a.id, a.identified = id, time.Now()
	}
	return id, err
}

func (a *Archive) check(ctx context.Context, id, known string) (_ string, err error) {
	if a.redis.Mode == inspect.Offline { // the files are the truth
		if id == "" {
			err = a.wrap(errNone)
		}
		return id, err
	}
	acts := a.redis.Mode == inspect.Full
	recorded, err := a.redis.For(0, recordKey).HMGet(ctx, recordKey, "rule:"+a.keys, "to:"+a.to).Result()
	if err != nil && id != "" && id == known { // the record's node may be down
		return id, nil
	} else if err != nil {
		return "", fmt.Errorf("the record of archives cannot be read: %w", err)
	}
	byRule, _ := recorded[0].(string)
	byLocation, _ := recorded[1].(string)
	expected := cmp.Or(byRule, byLocation, known) // a flush takes the record too
	switch {
	case id == "" && expected == "" && !acts:
		return "", a.wrap(errNone)
	case id == "" && expected == "":
		id, err = a.create(ctx)
		expected = id
	case expected == "":
		expected = id
	}
	if err == nil && id == expected && acts && (byRule == "" || byLocation == "") {
		expected, err = a.onRecord(ctx, id, false)
	}
	if err == nil && id != expected {
		err = a.wrap(fmt.Errorf("it is not the archive on record, which has the ID %s in its %s; mount that one or correct the rule, "+
			"or to go on with this one instead: streamguard archive adopt RULE", rules.Escape(expected), identityFile))
	}
	return id, err
}

// Adopt puts what is at the archive's location on record, in place of any other.
func (a *Archive) Adopt(ctx context.Context) error {
	id, err := a.stored(ctx)
	if err == nil && id == "" {
		id, err = a.create(ctx)
	}
	if err == nil {
		_, err = a.onRecord(ctx, id, true)
	}
	return err
}

// replaced reports whether an archive was on record until an operator adopted another.
func (a *Archive) replaced(ctx context.Context, id string) bool {
	values := a.redis.For(0, recordKey).HMGet(ctx, recordKey, "former:"+id).Val()
	return len(values) == 1 && values[0] != nil
}

func ignoreNone(err error) error {
	if errors.Is(err, errNone) {
		return nil
	}
	return err
}
