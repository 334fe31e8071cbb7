package trim

import (
	"context"
	"errors"
	"fmt"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// aroundSteps is how many steps one visit takes. Other clients come between them.
const aroundSteps = 20

var errNoXDel = errors.New("an entry that stays pending holds all later ones, and streamguard's own user lacks +xdel to remove those that are acknowledged")

// around goes on with a visit's Around, and reports whether that removed anything.
func (t *Trimmer) around(ctx context.Context, v *visit, action audit.Action) bool {
	a, at, before := v.outcome.Status.Around, ledger.Cursor{}, v.removed
	if v.memo.Around != nil {
		at = *v.memo.Around
	}
	v.memo.Around = nil
	for steps := 0; a != nil && steps < aroundSteps && ctx.Err() == nil; steps++ {
		w := words{"1", a.Key, at.From.String()}.number(at.Passed, a.Most).set(a.Ignored)
		for _, c := range a.Cuts {
			w = w.bound(c.Before).number(c.Keep)
		}
		reply, err := aroundScript.ask(t.Redis.For(a.DB, a.Key), w)
		if inspect.Denied(err) {
			v.outcome.Status.CannotGoAround()
			v.outcome.Status.Doubt = errNoXDel.Error()
		} else if err != nil {
			v.outcome.Status.Doubt = fmt.Sprint("the entries behind one that stays pending could not be removed: ", err)
		}
		if err != nil {
			v.memo.Around = nil
			return false
		}
		n, ids := resp.Integers(reply), idsIn(reply)
		if n[0] > 0 {
			v.removed += n[0]
			v.Trimmed(n[2])
			e := v.event(action)
			e.Command, e.Removed, e.From, e.Before = "XDEL", n[0], ids[1], ids[2].Next()
			t.audit.Record(e)
		}
		if ids[0] == (rules.ID{}) {
			v.memo.Around = nil
			break
		}
		at = ledger.Cursor{From: ids[0].Next(), Passed: n[1]}
		v.memo.Around = &at
	}
	return v.removed > before
}
