package disk

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
)

func TestACommitIsRetriedOnlyIfItFailedBeforeItsSync(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM, syscall.EIO} {
		failed := &os.PathError{Op: "write", Path: TableFile, Err: errno}
		for err, beforeSync := range map[error]bool{
			failed: true,
			errors.New("file resize error: " + failed.Error()): true,
			errno: false,
			errors.New("file sync error: " + failed.Error()): false,
		} {
			lacks, retried := Lacking(fmt.Errorf("commit: %w", explainCommit(err)))
			if retried != (beforeSync && errno != syscall.EIO) || retried && lacks != shortages[errno] {
				t.Errorf("%q: lacks %v, retried %v", err, lacks, retried)
			}
		}
	}
}

func TestEvictionCoversWholePagesOfAnySize(t *testing.T) {
	for _, c := range []struct{ offset, length, page, start, widened int64 }{
		{5000, 100, 4096, 4096, 4096},
		{5000, 100, 65536, 0, 65536},
		{61440, 8192, 65536, 0, 131072},
		{65536, 65536, 65536, 65536, 65536},
	} {
		if start, widened := wholePages(c.offset, c.length, c.page); start != c.start || widened != c.widened {
			t.Errorf("%+v: got %d bytes from %d", c, widened, start)
		}
	}
}
