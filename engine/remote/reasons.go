package remote

import (
	"cmp"
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	errorAttr  = meta.ControlPrefix + "error"
	statusAttr = meta.ControlPrefix + "status"
	maxReasons = 1 << 10
	// anyFile stands for a user's last refusal of all, since a node may keep the reason under a file that the call did not name.
	anyFile tlog.ID = 0
)

// reasons remembers which node refused a user, because only that node's error attribute says why.
type reasons struct {
	refusers *lru.Cache[userOfFile, refuser]
	// own has the reasons as the mount saw them, for when that node is gone or none was reached.
	own *refusals.Book
}

type userOfFile struct {
	file tlog.ID
	uid  uint32
}

// refuser is a node, or else the mount itself if known is set.
type refuser struct {
	node  string
	known bool
}

func newReasons() *reasons {
	refusers, _ := lru.New[userOfFile, refuser](maxReasons) // It fails only for a size below 1.
	return &reasons{refusers, refusals.New()}
}

// note remembers the failure of a call that was about some files. A zero id is none.
func (r *reasons) note(uid uint32, in *invocation, o *outcome, err error, files ...tlog.ID) {
	if !in.explainsFailure() || errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.Interrupted) {
		return
	}
	by := refuser{known: true}
	if o.reply != nil {
		by.node = in.node
		r.refusers.Add(userOfFile{anyFile, uid}, by)
	}
	for _, file := range files {
		if file != anyFile {
			r.refusers.Add(userOfFile{file, uid}, by)
			_ = r.own.Note(file, uid, err)
		}
	}
}

// explainsFailure leaves out the questions that a program asks on its way to the error attribute.
func (in *invocation) explainsFailure() bool {
	if in.write != nil {
		return true
	}
	switch in.request.Op {
	case wire.Stat, wire.Access, wire.GetXattr, wire.ListXattrs, wire.LookupWithoutQuorum, wire.Path, wire.Space, wire.Blocker:
		return false
	}
	return true
}

func (r *reasons) about(file tlog.ID, uid uint32) refuser {
	by, _ := r.refusers.Get(userOfFile{file, uid})
	return by
}

// explain reads the error attribute.
func (f *FileSystem) explain(ctx context.Context, request *wire.Request) (string, error) {
	file, uid := request.Ref.ID, request.Caller.UID
	by := f.reasons.about(file, uid)
	if by.known && f.pool.to(by.node) == nil {
		if reason := f.reasons.own.Reason(file, uid); reason != "" {
			return reason, nil
		}
	}
	if l := f.pool.to(cmp.Or(by.node, f.reasons.about(anyFile, uid).node)); l != nil {
		if reason, _ := f.getXattr(ctx, onlyLink{l}, request); reason != "" {
			return reason, nil
		}
	}
	return f.getXattr(ctx, f.nearRef(request.Ref, false), request)
}
