package main

import (
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/tlogfs/tlogfs/engine"
)

// A node holds up the boot for this long while it has no quorum, which may have to wait for other machines.
const quorumWait = 10 * time.Second

// A start that has no quorum says so after this long.
const explainAfter = 2 * time.Second

// notifySystemd does nothing unless systemd started the process.
func notifySystemd(state string, logger *slog.Logger) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		logger.Warn("cannot notify systemd", "error", err)
	}
}

// startup tells systemd when a node has started, and the log what it is waiting for.
type startup struct {
	logger *slog.Logger
	timer  *time.Timer
	// once keeps the timer's status from following that of ready.
	once    sync.Once
	isReady atomic.Bool
}

// limitWait has the node count as started after quorumWait, even if it is not ready.
func (s *startup) limitWait() {
	if s.timer != nil {
		return
	}
	s.timer = time.AfterFunc(quorumWait, func() {
		s.once.Do(func() { notifySystemd(daemon.SdNotifyReady+"\nSTATUS=waiting for a quorum", s.logger) })
	})
}

// explainWait names the members that a start is waiting for, unless stop is called first.
func (s *startup) explainWait(node *engine.Engine) (stop func() bool) {
	return time.AfterFunc(explainAfter, func() {
		cluster := node.Cluster()
		if s.isReady.Load() || cluster.Quorum {
			return
		}
		var away []string
		for _, member := range cluster.Nodes {
			if member.Health != "up" && member.Health != "full" {
				away = append(away, member.Name)
			}
		}
		s.logger.Warn("waiting for a quorum", "unreachable", strings.Join(away, ","))
	}).Stop
}

func (s *startup) ready() {
	s.isReady.Store(true)
	s.once.Do(func() {})
	notifySystemd(daemon.SdNotifyReady+"\nSTATUS=ready", s.logger)
}
