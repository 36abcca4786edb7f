package testenv

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

const (
	rdbFile = "dump.rdb"
	aofDir  = "appendonlydir"
)

// Snapshot is a server's data files at one moment. The zero Snapshot is empty.
type Snapshot struct {
	files map[string][]byte
}

// Snapshot copies the server's RDB and, if it runs with "--appendonly yes", its AOF.
func (s *Server) Snapshot() (Snapshot, error) {
	if err := s.Client.Save(context.Background()).Err(); err != nil {
		return Snapshot{}, err
	}
	names := []string{rdbFile}
	aof, err := os.ReadDir(s.path(aofDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return Snapshot{}, err
	}
	for _, file := range aof {
		names = append(names, filepath.Join(aofDir, file.Name()))
	}
	files := map[string][]byte{}
	for _, name := range names {
		if files[name], err = os.ReadFile(s.path(name)); err != nil {
			return Snapshot{}, err
		}
	}
	return Snapshot{files}, nil
}

// RestartFrom crashes the server and brings it back on its port, gone back in time.
func (s *Server) RestartFrom(snapshot Snapshot) error {
	s.Kill()
	if err := errors.Join(os.RemoveAll(s.path(rdbFile)), os.RemoveAll(s.path(aofDir))); err != nil {
		return err
	}
	for name, data := range snapshot.files {
		if err := os.MkdirAll(filepath.Dir(s.path(name)), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(s.path(name), data, 0o600); err != nil {
			return err
		}
	}
	return s.run()
}

// RestartEmpty crashes the server and brings it back on its port with no data.
func (s *Server) RestartEmpty() error { return s.RestartFrom(Snapshot{}) }
