braid_folder(architectures USES specs)
# These files need neither LibTorch nor the JSON library, so each compiles alone in about two seconds.
set_target_properties(braid_architectures PROPERTIES UNITY_BUILD OFF)
