// Package refusals remembers why the last action on each file was refused, because an errno says too little.
// The reason is shown by the error attribute, and is kept only in this node's memory.
package refusals

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/tlog"
)

const maxReasons = 4 << 10

// Book holds the latest reasons. It is safe for concurrent use, and its lock is a leaf.
type Book struct{ reasons *lru.Cache[tlog.ID, string] }

// New returns an empty book.
func New() *Book {
	reasons, _ := lru.New[tlog.ID, string](maxReasons) // It fails only for a size below 1.
	return &Book{reasons}
}

// Note remembers err, unless it is nil, and returns it.
func (b *Book) Note(file tlog.ID, err error) error {
	if err != nil {
		b.reasons.Add(file, err.Error())
	}
	return err
}

// Reason returns the last refusal, or "".
func (b *Book) Reason(file tlog.ID) string {
	reason, _ := b.reasons.Get(file)
	return reason
}

// Forget drops the last refusal.
func (b *Book) Forget(file tlog.ID) { b.reasons.Remove(file) }
