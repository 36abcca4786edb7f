// Package peers measures tiercache beside other Go caches. It is a module of its own, so that users
// of tiercache do not inherit them. Run it with make bench; run.sh lists the settings.
//
// Each library runs the same workloads and checks, and takes part in those that it has the feature
// for. libraries_test.go shows how each is set up.
package peers
