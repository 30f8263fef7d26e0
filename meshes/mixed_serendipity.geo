// The same tube with nodes on the edges only, in the binary form of version 2.2.
Include "mixed.geo";
Mesh.SecondOrderIncomplete = 1;
Mesh.MshFileVersion = 2.2;
Mesh.Binary = 1;
