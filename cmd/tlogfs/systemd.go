package main

import (
	"log/slog"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// A node holds up the boot for this long while it has no quorum, which may have to wait for other machines.
const quorumWait = 10 * time.Second

// notifySystemd does nothing unless systemd started the process.
func notifySystemd(state string, logger *slog.Logger) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		logger.Warn("cannot notify systemd", "error", err)
	}
}

// startup tells systemd when a node has started.
type startup struct {
	logger *slog.Logger
	timer  *time.Timer
	// once keeps the timer's status from following that of ready.
	once sync.Once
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

func (s *startup) ready() {
	s.once.Do(func() {})
	notifySystemd(daemon.SdNotifyReady+"\nSTATUS=ready", s.logger)
}
