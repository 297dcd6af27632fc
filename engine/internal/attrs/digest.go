package attrs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// askForDigest has the digest of a closed log computed, if that is neither known nor under way. Closing a log asks for it too,
// so this is for one that has been trimmed since, or was closed under cluster version 1.
func (s *Service) askForDigest(ctx context.Context, log tlog.ID, state *logstate.State) error {
	if state.Phase == logstate.Open || state.KnownDigest() != nil || state.DigestIsWanted() {
		return nil
	}
	if err := s.Versions.Require(ctx, 2, "a log's digest"); err != nil {
		return err
	}
	// If the log has been trimmed again, the next reader of the attribute asks again.
	_, _ = s.Router.ChangeLog(ctx, log, &logstate.Op{Digest: state.WantedDigest()})
	return nil
}
