      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          # With the history at hand the gate fetches nothing, so no token is left for a build to find.
          fetch-depth: 0
          persist-credentials: false
          lfs: __LFS__
          submodules: __SUBMODULES__
      # Add a step here that fetches what git does not hold, such as a model. The checkout removes all that git ignores.
