package archive

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Link is what an archive records of the one before it in its series.
type Link struct {
	// Seal is the SHA-256 of that archive's manifest.
	Seal Hash `json:"seal"`
	// Name is that of its directory.
	Name string `json:"name"`
	// Elsewhere is its URL, if it was not written beside the archive that has the link.
	Elsewhere string `json:"elsewhere,omitempty"`
	EndRecord uint64 `json:"end_record"`
	// LastTime is that of the series' last record up to there, even if that archive is empty.
	LastTime int64 `json:"last_time"`
	// Expiry is the SHA-256 of a key that the cluster keeps to itself until that archive expires.
	Expiry Hash `json:"expiry_sha256"`
}

// Break is why the archive of a log that had a predecessor has no link.
type Break string

// The reasons. They are stored.
const (
	PredecessorGone        Break = "predecessor-gone"
	PredecessorNotArchived Break = "predecessor-not-archived"
	PredecessorNotSealed   Break = "predecessor-not-sealed"
)

// ExpiryKey is a secret that a cluster reveals, in a receipt, when it lets an archive expire. The next
// archive has the key's hash, so someone who can only write to the store cannot pass off a deletion as an expiry.
type ExpiryKey [16]byte

// Hash returns what a Link has of the key.
func (k ExpiryKey) Hash() Hash { return sha256.Sum256(k[:]) }

const (
	receiptSuffix   = ".expired"
	receiptFormat   = "tlogfs-expiry"
	receiptVersion  = 1
	maxReceiptBytes = 1024
)

type receipt struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Key     []byte `json:"key"`
}

// receipt returns the object, beside the archive at a location, that says that it has expired.
func (l Location) receipt(series uint64) object {
	return object{Location{root: l.root, dir: path.Dir(l.dir)}, fmt.Sprintf("%s.%d%s", path.Base(l.dir), series, receiptSuffix)}
}

// PutReceipt records that an archive of a series has expired. Its location must be below its root.
func PutReceipt(ctx context.Context, at Location, series uint64, key ExpiryKey) error {
	encoded, err := json.Marshal(receipt{receiptFormat, receiptVersion, key[:]})
	if err != nil {
		return err
	}
	err = at.receipt(series).put(ctx, append(encoded, '\n'))
	if errors.Is(err, store.ErrExists) {
		return nil
	}
	return err
}

// RemoveReceipt deletes what PutReceipt wrote, if it is there.
func RemoveReceipt(ctx context.Context, at Location, series uint64) error {
	return at.receipt(series).remove(ctx)
}

// HasExpired reports whether a location has the receipt that the cluster issued for the archive before another.
func HasExpired(ctx context.Context, in Location, next Description) (bool, error) {
	o := in.Child(next.Previous.Name).receipt(next.Series)
	encoded, err := o.readUpTo(ctx, maxReceiptBytes)
	if errors.Is(err, store.ErrNoObject) {
		return false, nil
	} else if err != nil {
		return false, o.failed(err)
	}
	var r receipt
	if json.Unmarshal(encoded, &r) != nil || r.Format != receiptFormat {
		return false, o.damaged(span{}, errors.New("it is not a receipt"))
	}
	if r.Version != receiptVersion {
		return false, o.failed(fmt.Errorf("%w %d", ErrVersion, r.Version))
	}
	if sha256.Sum256(r.Key) != next.Previous.Expiry {
		return false, o.damaged(span{}, errors.New("the cluster did not issue this receipt"))
	}
	return true, nil
}

func isReceipt(entry store.Entry) bool {
	return !entry.IsDir && strings.HasSuffix(entry.Name, receiptSuffix)
}
