// Package refusals remembers why each user's last action on a file was refused, because an errno says too little.
// The error attribute shows the reason to that user alone. It is kept only in this node's memory.
package refusals

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const maxReasons = 4 << 10

// advice says what to do about each kind of refusal whose message does not.
var advice = map[errcode.Code]string{
	errcode.Closed:      "rotate the log so that its name takes writes again, or write to another",
	errcode.NotAtEnd:    "a log can only be appended to, so open it with O_APPEND, as >> does",
	errcode.Denied:      "ask the owner to change the mode or the group",
	errcode.Deleted:     "open the name again",
	errcode.LockLost:    "take the lock again",
	errcode.NoSpace:     "remove or archive some logs, or add disks",
	errcode.Unavailable: "tlogfs status shows which nodes are down",
	errcode.Trimmed:     "read on from the first record kept",
}

type key struct {
	file tlog.ID
	uid  uint32
}

type note struct {
	reason string
	// moved says that the reason is a rename's, and may have a name from another directory. scope is then the caller's.
	moved bool
	scope *meta.Scope
}

// Book holds the latest reasons. It is safe for concurrent use, and its lock is a leaf.
type Book struct{ reasons *lru.Cache[key, note] }

// New returns an empty book.
func New() *Book {
	reasons, _ := lru.New[key, note](maxReasons) // It fails only for a size below 1.
	return &Book{reasons}
}

// Note remembers that a user was given err, unless that is nil, and returns it.
func (b *Book) Note(file tlog.ID, uid uint32, err error) error {
	return b.add(key{file, uid}, note{}, err)
}

// NoteRename is Note for a rename.
func (b *Book) NoteRename(file tlog.ID, c meta.Caller, err error) error {
	return b.add(key{file, c.UID}, note{moved: true, scope: c.Scope}, err)
}

func (b *Book) add(k key, n note, err error) error {
	if err == nil {
		return nil
	}
	n.reason = err.Error()
	if what := advice[errcode.From(err).Code]; what != "" {
		n.reason += "; " + what
	}
	b.reasons.Add(k, n)
	return err
}

// Reason returns a user's last refusal, or "".
func (b *Book) Reason(file tlog.ID, uid uint32) string {
	return b.ReasonFor(file, meta.Caller{UID: uid})
}

// ReasonFor is Reason, but keeps from a confined caller what the same user was told of names that may be outside its subtree.
func (b *Book) ReasonFor(file tlog.ID, c meta.Caller) string {
	n, _ := b.reasons.Get(key{file, c.UID})
	if n.moved && c.Scope.Confines() && (n.scope == nil || n.scope.Granted != c.Scope.Granted) {
		return ""
	}
	return n.reason
}

// Forget drops a user's last refusal.
func (b *Book) Forget(file tlog.ID, uid uint32) { b.reasons.Remove(key{file, uid}) }
