package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the module's version",
		Long: `Print the version of the module that this command was built from. It needs no Redis.
A build that Go has not stamped, as by go run in a checkout, is (devel).`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error { return a.print(versionOf(debug.ReadBuildInfo())) },
	}
}

type version struct {
	Version string `json:"version"`
}

func (v version) String() string { return "tiercache " + v.Version }

// versionOf gives the version of the code that was compiled, which under a replace directive is the replacement's.
func versionOf(build *debug.BuildInfo, known bool) version {
	var module debug.Module
	if known {
		module = build.Main
	}
	if module.Replace != nil {
		module = *module.Replace
	}
	if module.Version == "" {
		return version{"(devel)"}
	}
	return version{module.Version}
}
