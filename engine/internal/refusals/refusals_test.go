package refusals

import (
	"errors"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestAUserSeesOnlyTheirOwnLastRefusalOnAFile(t *testing.T) {
	const file, user = 5, 1000
	b := New()
	for _, c := range []struct {
		err  error
		want string
	}{
		{errcode.Invalid.New("no such setting"), "no such setting"},
		{nil, "no such setting"},
		{errcode.Deleted.New("it is gone"), "it is gone; open the name again"},
	} {
		if err := b.Note(file, user, c.err); !errors.Is(err, c.err) || b.Reason(file, user) != c.want {
			t.Errorf("after %v: got %v and %q, want %q", c.err, err, b.Reason(file, user), c.want)
		}
	}
	if leaked := b.Reason(file, 0) + b.Reason(file+1, user); leaked != "" {
		t.Errorf("another user or file shows %q", leaked)
	}
	b.Forget(file, user)
	if reason := b.Reason(file, user); reason != "" {
		t.Errorf("%q was not forgotten", reason)
	}
}

func TestAFullBookDropsTheOldestReason(t *testing.T) {
	b := New()
	for file := range tlog.ID(maxReasons + 1) {
		_ = b.Note(file, 0, errcode.Closed.New("closed"))
	}
	if b.Reason(0, 0) != "" || !strings.HasPrefix(b.Reason(1, 0), "closed") {
		t.Errorf("the two oldest reasons are %q and %q", b.Reason(0, 0), b.Reason(1, 0))
	}
}
