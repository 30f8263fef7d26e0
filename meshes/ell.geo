// The square [-1, 1]^2 without (0, 1)^2. The two sides at the re-entrant corner are in both groups.
h = 0.24;
Point(1) = {-1, -1, 0, h};
Point(2) = {1, -1, 0, h};
Point(3) = {1, 0, 0, h};
Point(4) = {0, 0, 0, h};
Point(5) = {0, 1, 0, h};
Point(6) = {-1, 1, 0, h};
For i In {1:6}
  Line(i) = {i, i % 6 + 1};
EndFor
Curve Loop(1) = {1:6};
Plane Surface(1) = {1};
Physical Curve("wall") = {1:6};
Physical Curve("notch") = {3, 4};
Physical Surface("domain") = {1};
Mesh.MshFileVersion = 2.2;
